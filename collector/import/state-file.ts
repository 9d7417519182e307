/*
 * The file in which `import` records its progress. It is in the data directory, so it must not reveal a conversation or
 * a service whose calls have been deleted: a transcript's path contains its session ID and its project, and a checkpoint
 * contains the service and the parent session's ID. Each entry is therefore stored under a hash of its source file's
 * path, and is encrypted with a key that is derived from that path.
 */
import { createCipheriv, createDecipheriv, createHash, randomBytes } from 'node:crypto';
import { mkdir, readdir, readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import {
  asObject,
  hashText,
  parseObject,
  runIgnoringErrors,
  writeFileAtomically,
  type JsonObject,
} from '../../instrumentation/internal';

const STATE_DIRECTORY_NAME = 'imports';
const CIPHER_ALGORITHM = 'aes-256-ctr';
const IV_BYTES = 16;

export function getStateFilePath(dataDirectory: string, storeId: string): string {
  return join(dataDirectory, STATE_DIRECTORY_NAME, `${storeId}.json`);
}

/** Rewrites the state files of `dataDirectory` in which a release before storage format 4 has left plaintext entries. */
export async function encryptStateFiles(dataDirectory: string): Promise<void> {
  const stateDirectory = join(dataDirectory, STATE_DIRECTORY_NAME);
  for (const fileName of await readdir(stateDirectory).catch(() => [])) {
    const stateFile = await StateFile.open(join(stateDirectory, fileName));
    if (stateFile.hadPlaintextEntries) await stateFile.save();
  }
}

/** A map from the absolute path of a source file to a JSON object. */
export class StateFile {
  hadPlaintextEntries = false;
  private readonly ciphertextByPathHash = new Map<string, string>();

  private constructor(private readonly statePath: string | undefined) {}

  /** @param statePath If undefined, the entries are kept only in memory. */
  static async open(statePath: string | undefined): Promise<StateFile> {
    const stateFile = new StateFile(statePath);
    const stateJson = statePath === undefined ? '' : await readFile(statePath, 'utf8').catch(() => '');
    for (const [key, value] of Object.entries(parseObject(stateJson) ?? {})) {
      if (typeof value === 'string') {
        stateFile.ciphertextByPathHash.set(key, value);
      } else {
        stateFile.setEntry(key, upgradePlaintextEntry(asObject(value) ?? {}));
        stateFile.hadPlaintextEntries = true;
      }
    }
    return stateFile;
  }

  get entryCount(): number {
    return this.ciphertextByPathHash.size;
  }

  /** Returns undefined if there is no entry, or if it is malformed. */
  getEntry(sourcePath: string): JsonObject | undefined {
    const ciphertext = this.ciphertextByPathHash.get(hashText(sourcePath));
    return ciphertext ? runIgnoringErrors(() => parseObject(decryptText(ciphertext, sourcePath))) : undefined;
  }

  setEntry(sourcePath: string, entry: object): void {
    this.ciphertextByPathHash.set(hashText(sourcePath), encryptText(JSON.stringify(entry), sourcePath));
  }

  async save(): Promise<void> {
    if (this.statePath === undefined) return;
    await mkdir(dirname(this.statePath), { recursive: true, mode: 0o700 });
    writeFileAtomically(this.statePath, JSON.stringify(Object.fromEntries(this.ciphertextByPathHash)));
  }
}

/** The release of storage format 2 stored the import options as JSON. Later releases store the hash of that JSON. */
function upgradePlaintextEntry(entry: JsonObject): JsonObject {
  const { options } = entry;
  return typeof options === 'string' && options.startsWith('{') ? { ...entry, options: hashText(options) } : entry;
}

/** The prefix makes the key independent of `hashText(sourcePath)`, which is stored. */
function deriveKey(sourcePath: string): Buffer {
  return createHash('sha256').update(`key:${sourcePath}`).digest();
}

/** Returns the initialization vector and the ciphertext, in base64. */
function encryptText(text: string, sourcePath: string): string {
  const iv = randomBytes(IV_BYTES);
  const cipher = createCipheriv(CIPHER_ALGORITHM, deriveKey(sourcePath), iv);
  return Buffer.concat([iv, cipher.update(text), cipher.final()]).toString('base64');
}

function decryptText(ciphertext: string, sourcePath: string): string {
  const bytes = Buffer.from(ciphertext, 'base64');
  const decipher = createDecipheriv(CIPHER_ALGORITHM, deriveKey(sourcePath), bytes.subarray(0, IV_BYTES));
  return Buffer.concat([decipher.update(bytes.subarray(IV_BYTES)), decipher.final()]).toString();
}
