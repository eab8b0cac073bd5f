"""The words that the model knows."""

COLOURS = {
    "red": (0.92, 0.12, 0.12),
    "green": (0.12, 0.88, 0.12),
    "blue": (0.12, 0.2, 0.92),
    "yellow": (0.92, 0.88, 0.12),
}
SHAPES = {"ball": ("ball", "circle"), "square": ("square", "box"), "triangle": ("triangle",)}
FILLERS = ("a", "an", "the", "it", "make", "now", "please", "show", "me", "turn", "into", "to")
