"""The agent, the sampler, rewards, the training job, checkpoints and evaluation."""

import logging

# transformers imports torchao wherever it is installed, and that warns of kernels and types that we do not use.
logging.getLogger("torchao").addFilter(lambda record: not record.getMessage().startswith("Failed to load"))
logging.getLogger("torch.utils._pytree").addFilter(lambda record: "register_constant" not in record.getMessage())
