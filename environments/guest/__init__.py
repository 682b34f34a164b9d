"""Programs that run inside a sandbox, on its interpreter. They import nothing else of ours."""
