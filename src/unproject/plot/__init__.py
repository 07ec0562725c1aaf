"""Pictures of results. They need the optional extra `plot`, which loads on first use."""

from unproject.plot._files import blank_figure, check_picture, save_picture

__all__ = ["blank_figure", "check_picture", "save_picture"]
