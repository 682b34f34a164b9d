"""The training job: the process, or the `torchrun` ranks, that update the weights. Start at `steps`.

It knows only its folder, so it can run in a container or on another machine. It imports torch, transformers and peft,
and of our code only `modeling` and `job_folder`.
"""
