"""Is one method really better than another? docs/comparing.md is the manual.

`selection` reads the runs, `grouping` sorts them, and `scoring` turns them into scores and curves.
`results` describes those with intervals, and `verdicts`, `tables` and `figures` lay out the result.
"""
