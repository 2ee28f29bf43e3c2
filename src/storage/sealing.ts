import { createCipheriv, createDecipheriv, createHmac, randomBytes } from 'node:crypto';
import { crc32, deflateRawSync, inflateRawSync } from 'node:zlib';

// A stored value: 1 byte that says how it is kept, a CRC-32 of the key and payload, then the payload.
// An encrypted payload: a 12-byte nonce, the AES-256-GCM ciphertext and its 16-byte tag.
const HEAD_BYTES = 5;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const KINDS = { plain: 0, encrypted: 1, deflated: 2 };

export type Sealing = keyof typeof KINDS;

/** Whole, or in parts that are to be joined. */
export type Value = Buffer | readonly Buffer[];

/** LevelDB does not verify what it reads, so every value carries its own checksum. */
export class Sealer {
  readonly #key: Buffer;
  /** Tells one key from another without giving it away. */
  readonly keyCheck: string;

  constructor(keyMaterial: Buffer) {
    const derive = (use: string): Buffer => createHmac('sha256', keyMaterial).update(use).digest();
    this.#key = derive('holdfast store encryption');
    this.keyCheck = derive('holdfast key check').toString('hex', 0, 8);
  }

  seal(key: string, value: Value, how: Sealing): Buffer {
    const parts = Buffer.isBuffer(value) ? [value] : value;
    const kind = KINDS[how];
    let payload = parts;
    if (how === 'encrypted') payload = this.#encrypt(key, Buffer.concat(parts));
    if (how === 'deflated') payload = [deflateRawSync(Buffer.concat(parts))];
    const sealed = Buffer.allocUnsafe(payload.reduce((sum, part) => sum + part.length, HEAD_BYTES));
    let at = HEAD_BYTES;
    for (const part of payload) {
      sealed.set(part, at);
      at += part.length;
    }
    sealed[0] = kind;
    sealed.writeUInt32BE(crc32(sealed.subarray(HEAD_BYTES), crc32(key, kind)), 1);
    return sealed;
  }

  /** Undefined if the value is damaged or belongs under another key. */
  unseal(key: string, sealed: Buffer): Buffer | undefined {
    if (sealed.length < HEAD_BYTES) return undefined;
    const payload = sealed.subarray(HEAD_BYTES);
    if (sealed.readUInt32BE(1) !== crc32(payload, crc32(key, sealed[0]))) return undefined;
    if (sealed[0] === KINDS.plain) return payload;
    try {
      return sealed[0] === KINDS.deflated ? inflateRawSync(payload) : this.#decrypt(key, payload);
    } catch {
      return undefined;
    }
  }

  #encrypt(key: string, value: Buffer): Buffer[] {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv('aes-256-gcm', this.#key, nonce).setAAD(Buffer.from(key));
    return [nonce, cipher.update(value), cipher.final(), cipher.getAuthTag()];
  }

  #decrypt(key: string, payload: Buffer): Buffer {
    const decipher = createDecipheriv('aes-256-gcm', this.#key, payload.subarray(0, NONCE_BYTES));
    decipher.setAAD(Buffer.from(key)).setAuthTag(payload.subarray(-TAG_BYTES));
    return Buffer.concat([decipher.update(payload.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()]);
  }
}
