// Package capabilities mints, narrows and verifies the tokens that say what a caller may do.
//
// # Invariants
//
// What is in force is the intersection of a token's links, so no link can widen, whoever wrote it.
// A chain with a link dropped, moved or edited does not verify. An unknown header, claim or key of
// a grant refuses the token. No error repeats a token. Nothing here does I/O: revocation and
// budgets belong to the server, which keeps them by [Link.ID].
//
// # Format
//
//	token = root *("~" link) ["~" key]
//
// A token has at most 8 links, its root included, and 32 KiB. Root and links are compact JWTs
// signed with Ed25519. Binary values are base64url without padding, and times are seconds since
// 1970 with up to six decimals. Claims in brackets are optional:
//
//	root  {"alg":"EdDSA","typ":"glovebox-cap+jwt","kid":KEYID}  iss sub aud iat exp jti cap [nxt]
//	link  {"alg":"EdDSA","typ":"glovebox-link+jwt"}             prv exp jti cap [hld] [nxt]
//
// cap is a [Grant]. nxt is the public key that signs the next link. prv is the ID of the link
// before: the SHA-256, in lower-case hex, of its "header.payload" text. hld names the holder.
// key is the 32-byte seed of the last link's nxt, and is present exactly when that claim is. As
// narrowing drops the key it used, a holder can't cut links off: it lacks the key that the shorter
// chain must carry.
package capabilities
