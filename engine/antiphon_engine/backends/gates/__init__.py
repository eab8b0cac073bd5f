"""The gate loop's back ends. Each scores what a watch is shown."""
