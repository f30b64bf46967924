"""Getting an environment's steps to metrics.

A step goes this way:

1. An `Adapter`, in `envs/`, steps the environment for `RecordMetrics`, `Driver` or `evaluate`.
2. Its `Recovery` objects, if it has any, undo clipped rewards and ends at lost lives.
3. A `Recorder` makes a `Trajectory` of the rewards and done flags. Users may start here.
4. `OpenEpisodes` hides the ends of episodes whose starts the metrics have missed.
5. `Observers` gives the trajectory to each metric and function, and to the episode log.
"""
