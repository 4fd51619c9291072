"""The types that every stage shares.

A job's `options` and its `origin` are settled before it runs. Documents then travel in `batches`,
whose ids are `ragged` arrays, and each batch has a `ledger` of what was left out on its way. Totals
add up as `counts`, and end in the `manifest`. Work that is spread over workers is described as
`passes`, and reports its progress to the `monitor`. `hashing` decides order and identities.
"""
