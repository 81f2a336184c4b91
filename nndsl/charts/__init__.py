"""Pictures of numbers: line charts, and sheets of images. Each library is imported when a picture is written."""
