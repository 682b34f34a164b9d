"""A model's advice on a real change: inputs for what the statement asks, half-fixes, and which results it decides.

The model supplies no expected value. Gold does, and the gate has the last word. Start at `stage.py`.
"""
