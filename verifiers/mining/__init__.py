"""Mining: the way from a source to tasks, each with its first verifier. Start at `stage`.

It is in this layer, and not in `environments`, because a task is admitted by grading it. The way is:

1. `environments.sources` reads the source, and `stage` mines several sources at once.
2. `candidate_stream` offers its candidates of each kind, which `environments.candidates` makes from commits or by
   breaking working code. `selection` draws from those streams until it has the number and mix that were asked for.
3. `pipeline` returns a candidate's outcome from `outcomes` if one is stored. Otherwise it finds a build for the
   candidate, hands it to a worker with a time budget, and stores the task or the rejection.
4. `admission` is that worker's part. It has `fail_to_pass` find the target tests, `sealed_checks` choose calls whose
   results are compared outside the sandbox, and `statement_inputs` gather what `environments.statements` writes up.
   Last, the oracle's `observe_targets` seals the target tests themselves.
5. `add_overlays` gives some of the chosen tasks further requirements, and `stage` adds the tasks to their set.

`request` and `result` hold what goes into the stage and what comes out.
"""
