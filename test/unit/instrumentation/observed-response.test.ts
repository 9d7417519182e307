import { setImmediate as waitForImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { observeResponseBody } from '../../../instrumentation/patch/observed-response';

const NOOP_OBSERVER = { push() {}, end() {} };

/** Operations on a body's source and reader. Those that are listed twice are generated twice as often. */
const OPERATIONS = ['enqueue', 'enqueue', 'read', 'read', 'releaseLock', 'close', 'cancel'] as const;

/**
 * Applies `operations` to the body of the response that `wrapResponse` returns.
 *
 * @returns Whether the source was cancelled, and each read's outcome: a byte, `done`, `pending` or an error name.
 */
async function runOperations(
  operations: Array<(typeof OPERATIONS)[number]>,
  wrapResponse: (response: Response) => Response,
) {
  let sourceController!: ReadableStreamDefaultController;
  let isSourceCancelled = false;
  const source = new ReadableStream({
    start(controller) {
      sourceController = controller;
    },
    cancel() {
      isSourceCancelled = true;
    },
  });
  const body = wrapResponse(new Response(source)).body!;

  let reader = body.getReader();
  const readOutcomes: unknown[] = [];
  let pendingReadCount = 0;
  const startRead = () => {
    const readIndex = readOutcomes.length;
    readOutcomes.push('pending');
    pendingReadCount++;
    reader
      .read()
      .then(
        ({ value }) => value?.[0] ?? 'done',
        (error) => error.name,
      )
      .then((outcome) => {
        pendingReadCount--;
        readOutcomes[readIndex] = outcome;
      });
  };

  let chunkCount = 0;
  let isSourceOpen = true;
  for (const operation of operations) {
    switch (operation) {
      case 'read':
        startRead();
        break;
      case 'enqueue':
        // Each chunk needs a pending read, because an observed body concatenates the chunks that it has buffered.
        if (pendingReadCount === 0) startRead();
        if (isSourceOpen) {
          chunkCount++;
          sourceController.enqueue(Uint8Array.of(chunkCount));
        }
        break;
      case 'close':
        if (isSourceOpen) sourceController.close();
        isSourceOpen = false;
        break;
      case 'cancel':
        await reader.cancel();
        isSourceOpen = false;
        break;
      case 'releaseLock':
        reader.releaseLock();
        reader = body.getReader();
        break;
    }
    await waitForImmediate();
  }
  return { readOutcomes, isSourceCancelled };
}

test('chunks from a custom fetch are not detached, and may be strings, null or ArrayBuffers', async () => {
  const retainedChunk = Uint8Array.of(104, 105);
  const source = new ReadableStream({
    start(controller) {
      for (const chunk of [retainedChunk, '', null, '!', Uint8Array.of(33).buffer]) controller.enqueue(chunk);
      controller.close();
    },
  });
  const response = observeResponseBody(new Response(source), NOOP_OBSERVER);
  expect(await response.text()).toBe('hi!!');
  expect([...retainedChunk]).toEqual([104, 105]);
});

test('an observed body behaves like the original under concurrent reads, lock releases and cancellation', async () => {
  const operationLists = fc.array(fc.constantFrom(...OPERATIONS), { maxLength: 12, size: 'max' });
  const property = fc.asyncProperty(operationLists, async (operations) => {
    const actual = await runOperations(operations, (response) => observeResponseBody(response, NOOP_OBSERVER));
    const expected = await runOperations(operations, (response) => response);
    expect(actual).toEqual(expected);
  });
  await fc.assert(property, { seed: 1, numRuns: 2000 });
});
