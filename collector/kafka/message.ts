// Decodes the value of a Kafka message, and defines the dead letter that is written for a message that cannot
// be decoded.
import { InputTooLargeError } from '../../common/errors';
import { MIB } from '../../common/limits';
import { decodeJson } from '../otlp/json';
import { decodeProtobuf } from '../otlp/protobuf';
import { SpanBatch } from '../otlp/span-batch';

/**
 * The limit for one compressed record batch: the maximum of `--max-body` (64 MiB), plus one 4 MiB compression block.
 */
export const MAX_DECOMPRESSED_BYTES = 68 * MIB;
/** The value that codecs.ts substitutes for each message of a record batch that could not be decompressed. */
export const PLACEHOLDER_RECORD_VALUE = Buffer.from([0]);

const OPENING_BRACE = '{'.charCodeAt(0);

/**
 * The position of a message that could not be decoded, and the error.
 * The payload is omitted, since it may contain prompts.
 */
export interface DeadLetter {
  topic: string;
  partition: number;
  offset: string;
  reason: string;
}

export function getDeadLetterId({ topic, partition, offset }: Omit<DeadLetter, 'reason'>): string {
  return `${topic}:${partition}:${offset}`;
}

/**
 * Decodes a message in either the `otlp_proto` or the `otlp_json` encoding.
 * @throws InvalidInputError if `value` is malformed, is a placeholder, or is larger than `maxMessageBytes`.
 */
export function decodeMessage(value: Buffer | null, maxMessageBytes: number, resourceTags: string[]): SpanBatch {
  const batch = new SpanBatch(resourceTags);
  if (!value) return batch;
  if (value.equals(PLACEHOLDER_RECORD_VALUE)) {
    throw new InputTooLargeError(
      `the message's record batch is corrupt, or decompresses to more than ${MAX_DECOMPRESSED_BYTES} bytes`,
    );
  }
  if (value.length > maxMessageBytes) {
    throw new InputTooLargeError(`the message is larger than ${maxMessageBytes} bytes`);
  }
  // A protobuf request never starts with "{".
  return value[0] === OPENING_BRACE ? decodeJson(value, batch) : decodeProtobuf(value, batch);
}
