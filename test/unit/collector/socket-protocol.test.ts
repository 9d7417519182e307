import { expect, test } from 'vitest';
import {
  decodeOperation,
  encodeOperationHeaders,
  type Operation,
} from '../../../collector/store/engine/socket-protocol';

const body = Buffer.from('rows');
const insertOperation: Operation = {
  name: 'insert',
  target: { table: 'step_log', columns: ['a'], format: 'RowBinary', isNewData: true },
  body,
};
const RELEASED_INSERT_HEADER =
  '{"name":"insert","target":{"table":"step_log","columns":["a"],"format":"RowBinary","isNewData":true}}';

test('an insert is written in the released format, and read without a version header', () => {
  expect(encodeOperationHeaders(insertOperation)).toEqual({
    'protocol-version': '1',
    operation: RELEASED_INSERT_HEADER,
  });
  expect(decodeOperation({ operation: RELEASED_INSERT_HEADER }, body)).toEqual(insertOperation);
});

test('a newer protocol version is refused, with both versions named', () => {
  const headers = { 'protocol-version': '2', operation: RELEASED_INSERT_HEADER };
  expect(() => decodeOperation(headers, body)).toThrow(/version 1, and this one uses 2/);
});
