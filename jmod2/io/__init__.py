"""One reader for each input format, writers of images and videos, and ROS message decoding."""
