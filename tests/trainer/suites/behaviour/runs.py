"""One run whose counts are known by construction, in two formats."""

EDIT = "sed -i 's/a/b/' src/a.py"
RUN = [
    ("I will look first.", None, 0, ""),
    ("", "cd /testbed && cat src/a.py", 0, "raise OSError('Permission denied')"),
    ("", "sed -n 1,9p ./src/a.py", 0, ""),
    ("", "pip install rich", 1, "Temporary failure in name resolution"),
    ("", "cat > reproduce.py <<'EOF'\nimport a; pytest\nEOF", 0, ""),
    ("", "sed -i 's/a/b/' src/typo.py", 2, "No such file"),
    ("", EDIT, 0, ""),
    ("", "cat src/a.py", 0, ""),
    ("", "python -m pytest -q 2>&1 | tail -3", 0, "3 passed"),
    ("", "git diff > patch.txt", 0, ""),
    ("The bug is fixed.", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && cat patch.txt", 0, ""),
]


def as_mini(steps):
    messages = [{"role": "user", "content": "Task. ```bash\nrm a.py\n```"}]
    for text, command, status, output in steps:
        extra = {"actions": [{"command": command}] * bool(command), "response": {"usage": {"completion_tokens": 10}}}
        messages += [{"role": "assistant", "content": text or None, "extra": extra}]
        messages += [{"role": "tool", "content": output, "extra": {"returncode": status}}]
    return {"messages": [*messages, {"role": "exit"}], "info": {"model_stats": {"instance_cost": 0.5}}}


def as_atif(steps):
    return {
        "final_metrics": {"total_cost_usd": 0.5},
        "steps": [
            {
                "source": "agent",
                "message": text,
                "tool_calls": [{"function_name": "bash", "arguments": {"command": command}}] * bool(command),
                "observation": {"results": [{"content": f"<returncode>{status}</returncode>\n{output}"}]},
                "metrics": {"completion_tokens": 10},
            }
            for text, command, status, output in steps
        ],
    }
