"""Turns any tool's log files into runs.

`parsers` turn bytes into columns, `layouts` say what the columns mean, `long_table` labels the
result, and `run` groups it. `loading` drives them, and `names` has the names that other tools use.
`sweep` finds the runs that a command is given, `settings` sorts them into methods and tasks, and
`listing` gives each a row.
"""
