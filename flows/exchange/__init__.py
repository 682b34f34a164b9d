"""Tasks and rollouts in the formats of other tools: `exporting` writes them, and `importing` reads them."""
