"""The places that hold files: a local folder, SFTP, S3 and signed links. `folders.py` is the place to start."""
