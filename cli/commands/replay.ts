import type { Command } from 'commander';
import { createKafka } from '../../collector/kafka/client';
import { getDeadLetterId } from '../../collector/kafka/message';
import { replayDeadLetters } from '../../collector/kafka/replay';
import { UserError } from '../../common/errors';
import { formatQuantity, sanitizeTerminalText } from '../../common/format';
import type { Logger } from '../../common/logger';
import { loadOptionalConfig } from '../../server/config';
import { getStoredResourceTags } from '../../server/settings';
import { withStore } from '../backend/store';
import { parseKafkaFlags } from '../connection-flags';
import { getMaxBodyBytes, type KafkaFlags, type StoreFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { createKafkaOptions, createStoreOptions } from '../shared-options';

/** At least one dead letter still cannot be decoded. */
const EXIT_CODE_INCOMPLETE = 1;

const SILENT_LOGGER: Logger = { info() {}, warn() {} };

export function defineCommand(command: Command): void {
  addOptions(
    command.description('retry the Kafka messages in the dead-letter topic'),
    ...createKafkaOptions(),
    ...createStoreOptions(),
  ).action(withExitCode(runReplayCommand));
}

async function runReplayCommand(flags: StoreFlags & KafkaFlags): Promise<number> {
  if (!flags.kafka) throw new UserError('replay needs --kafka.');
  const kafkaOptions = parseKafkaFlags(flags);
  const kafka = createKafka(kafkaOptions, SILENT_LOGGER);
  return withStore(flags, { isWriter: true }, async (store) => {
    const config = await loadOptionalConfig(flags);
    const resourceTags = config?.tags?.resourceAttributes ?? (await getStoredResourceTags(store));
    const result = await replayDeadLetters(kafka, kafkaOptions, store, getMaxBodyBytes(flags), resourceTags);
    await store.refreshRollups();

    for (const deadLetter of result.failedDeadLetters) {
      console.error(sanitizeTerminalText(`${getDeadLetterId(deadLetter)}: ${deadLetter.reason}`));
    }
    console.log(
      `Stored ${formatQuantity(result.storedCount, 'dead letter')}; ${result.failedDeadLetters.length} still cannot be read.`,
    );
    return result.failedDeadLetters.length > 0 ? EXIT_CODE_INCOMPLETE : 0;
  });
}
