"""Where rows come from: a recorder of plain arrays, and adapters that feed it from environments."""
