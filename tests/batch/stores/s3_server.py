"""moto's S3 on loopback. It prints its port."""

from moto.server import create_backend_app
from werkzeug.serving import make_server

if __name__ == "__main__":
    # One request at a time, because moto checks a conditional write and makes it in two steps.
    server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=False)
    print(server.port, flush=True)
    server.serve_forever()
