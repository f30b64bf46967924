"""Turns any tool's log files into runs.

`sweep` finds the paths of runs, and `loading` takes each this way:

    a file -> a `LogParser` -> a `LogTable` of columns -> a `Part` for each run in it
           -> a layout -> a `Block` for each key -> a `LoggedRun`

`settings` then sorts runs into methods and tasks, and `listing` gives each a row.
"""
