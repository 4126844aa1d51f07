"""What the simulator calls each solid that it places."""

from enum import IntEnum, auto

UNKNOWN = -1
"""The category of a stored scan's points."""

MOST_CATEGORIES = 64
"""The width of a classifier. It has room to spare, so that a new category changes no checkpoint."""


class Category(IntEnum):
    """Checkpoints hold these numbers: add new ones at the end."""

    OTHER = auto()
    FLOOR = auto()
    WALL = auto()
    CEILING = auto()
    RUG = auto()
    DOOR = auto()
    WINDOW = auto()
    CURTAIN = auto()
    BLINDS = auto()
    PICTURE = auto()
    STAIRS = auto()
    CHAIR = auto()
    TABLE = auto()
    DESK = auto()
    SOFA = auto()
    BED = auto()
    CUSHION = auto()
    NIGHT_STAND = auto()
    DRESSER = auto()
    CUPBOARD = auto()
    COUNTER = auto()
    SHELVES = auto()
    BOOKS = auto()
    SINK = auto()
    BATH = auto()
    TOILET = auto()
    LAMP = auto()
    SCREEN = auto()
    LAPTOP = auto()
    VESSEL = auto()
    CARTON = auto()
    CLOTH = auto()
    PLANT = auto()
    PERSON = auto()
    ROAD = auto()
    PAVEMENT = auto()
    GRASS = auto()
    BUILDING = auto()
    FENCE = auto()
    POLE = auto()
    SIGN = auto()
    TRUNK = auto()
    CROWN = auto()
    BUSH = auto()
    CAR = auto()
    TRUCK = auto()
    BICYCLE = auto()
    COLUMN = auto()
    BEAM = auto()
    RADIATOR = auto()
