version: v2
modules:
  - path: protos
lint:
  use: [STANDARD, COMMENTS]
  # Methods return a Run without a wrapper message, as in Google's AIPs.
  except: [RPC_RESPONSE_STANDARD_NAME, RPC_REQUEST_RESPONSE_UNIQUE]
  # Vendored.
  ignore: [protos/google]
breaking:
  use: [FILE]
  ignore_only:
    # This file defined only a custom route option, which google.api.http replaces.
    FILE_NO_DELETE: [protos/coterie/v1/http.proto]
