"""The verifier inside an exported image, where no host grades. It runs as root, and the patch's code as another user.

Start at `main`. `messages` describes the `checks.json` that an export writes for it. The rules by which it screens a
submission and judges a run are in `..rules`, and the host uses the same ones.
"""
