"""Log files: their formats, and the rules by which they are continued and rewound."""
