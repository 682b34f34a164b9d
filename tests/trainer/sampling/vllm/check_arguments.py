"""Run by vLLM's Python: say whether its engine takes these arguments, with and without our limits on a step."""

import sys

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser


def verdict(flags):
    options, _ = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser()).parse_known_args(flags)
    try:
        AsyncEngineArgs.from_cli_args(options).create_engine_config(UsageContext.OPENAI_API_SERVER)
    except ValueError as error:
        return "refused" if "max_num_batched_tokens" in str(error) else str(error)
    return "taken"


ours, without = verdict(sys.argv[1:]), verdict([flag for flag in sys.argv[1:] if not flag.startswith("--max-num-")])
print(f"ours: {ours}\nwithout our limits: {without}")
