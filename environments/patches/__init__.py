"""Makes patches, and applies them as tools, people and models write them.

Start at `unified_diff`, which has `make_patch` and `apply_patch`. Applying goes through `parsing` (with `hunk_extent`),
then `application`, which finds each file with `path_matching` and edits it with `hunk_fitting` or `binary`.
`line_diffs` compares two texts.
"""
