import socket

# Not a dependency of Coterie, so only requirements.txt puts it in the image.
import trove_classifiers


def add_stamp(inputs):
    library = trove_classifiers.__name__
    return {"text": inputs["text"], "host": socket.gethostname(), "library": library}
