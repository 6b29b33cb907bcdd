"""The coordinator, the sites, and the requests between them. No files and no sockets.

- Requests: `messages`, `counts` and `row_sums` are their base classes, and `wire/` turns them into bytes.
- A site: `site`, with its owner's `policy`, its `people`, its `folds`, and the `pool` that stands in for all.
- The coordinator: `coordinator` trains one forest through a `federation`, by the steps in `schema/` and `training/`.
- Round them: `masks/` hides each site in a total, `evaluation/` scores, and `jobs/` puts a whole job together.
"""
