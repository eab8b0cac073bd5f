"""The engines that a gateway uses: a link to each, their pool, and those that it starts."""
