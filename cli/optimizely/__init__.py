"""Turns the job definitions of Optimizely Configured Commerce into job files.

`command` reads and writes the files, and `export` parses Optimizely's JSON. `convert` takes each job through `job`,
`steps`, `loads`, `sources` and `fields`, which note on a `Draft` what they cannot carry over. What the export does
not tell becomes one of the `questions` in syncline.yaml. `layout` and `job_files` make the text.
"""
