"""Every use of another package's private names, registries and file layouts, in one module for each package.

Start at the module of the package that you are upgrading. Each has a test, in `tests/trainer/modeling/internals`,
that fails if a new version moves what it uses. vLLM's are in `sampling/vllm/plugin`, since vLLM imports those itself.
"""
