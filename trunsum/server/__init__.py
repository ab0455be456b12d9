"""The HTTP server of `trunsum serve`.

`listener` binds the socket and runs uvicorn, `guard` checks each request before `app` routes it,
`schema` validates its body, and `batching` merges it with concurrent requests.
"""
