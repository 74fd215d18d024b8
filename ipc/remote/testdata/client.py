"""Calls a server from remote.proto alone: client.py ADDRESS FOLDER.

FOLDER has an identity, the code that protoc made, and the ciphertext. The results are written there.
"""
import hashlib
import pathlib
import sys

import grpc

address, folder = sys.argv[1], pathlib.Path(sys.argv[2])
sys.path.insert(0, str(folder))
import remote_pb2 as pb
import remote_pb2_grpc

ca, key, certificate = ((folder / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt"))
channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(ca, key, certificate), [("grpc.enable_http_proxy", 0)])
service = remote_pb2_grpc.KeyServiceStub(channel)

# An empty request is all that the standard health check needs, and 1 in its first field is SERVING.
assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"

(www,) = service.ListKeys(pb.ListKeysRequest()).keys
assert (www.name, www.type, www.bits) == ("www", "RSA", 2048)
assert www.id == hashlib.sha256(www.spki).digest()
assert www.proof.verdict == pb.VERDICT_SOFTWARE
ref = pb.KeyRef(name=www.name, id=www.id)

digest = hashlib.sha256(b"a message").digest()
signed = service.Sign(pb.SignRequest(key=ref, input=digest, padding=pb.PADDING_PSS, hash="SHA-256"))
(folder / "signature").write_bytes(signed.signature)

ciphertext = (folder / "ciphertext").read_bytes()
opened = service.Decrypt(pb.DecryptRequest(key=ref, ciphertext=ciphertext, padding=pb.PADDING_OAEP, hash="SHA-256"))
assert not opened.rejected
(folder / "plaintext").write_bytes(opened.block[: opened.length])

try:
    service.Decrypt(pb.DecryptRequest(key=ref, ciphertext=ciphertext))
    sys.exit("raw RSA was allowed")
except grpc.RpcError as refusal:
    assert refusal.code() == grpc.StatusCode.PERMISSION_DENIED
