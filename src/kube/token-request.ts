import type { Encoding } from './codec.js';
import { Document } from './document/document.js';
import { message, repeated, string } from './document/fields.js';

export interface TokenRequest {
  readonly audiences: string[];
  /** The uid of the object, usually a pod, that the token is bound to. Empty if there is none. */
  readonly boundUid: string;
  /** Empty in a request. */
  readonly token: string;
}

const TOKEN_REQUEST = {
  spec: message(2, { audiences: repeated(string(1)), boundObjectRef: message(3, { uid: string(4) }) }),
  status: message(3, { token: string(1) }),
};

export function readTokenRequest(encoding: Encoding, item: Buffer): TokenRequest {
  const request = new Document(TOKEN_REQUEST, encoding, item);
  const spec = request.get('spec');
  return {
    audiences: [...spec.get('audiences')],
    boundUid: spec.get('boundObjectRef').get('uid'),
    token: request.get('status').get('token'),
  };
}
