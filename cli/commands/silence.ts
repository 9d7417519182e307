import { Option, type Command } from 'commander';
import { ALERT_RULES } from '../../analysis/alerts/evaluate';
import { addSilence, clearSilences, listActiveSilences } from '../../analysis/alerts/silences';
import { UserError } from '../../common/errors';
import { formatQuantity } from '../../common/format';
import { DAY_MS } from '../../common/time';
import { parseTime } from '../../common/time-range';
import { withExistingStore } from '../backend/store';
import type { StoreFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { renderSilence } from '../output/alerts';
import { createConnectionOptions } from '../shared-options';

const MAX_SILENCE_DAYS = 365;

interface SilenceFlags extends StoreFlags {
  service?: string;
  for?: string;
  list?: boolean;
  clear?: boolean;
}

export function defineCommand(command: Command): void {
  addOptions(
    command.description('temporarily mute the notifications of an alert rule').argument('[rule]'),
    new Option('--service <name>', 'only for this service').env('ADVISORSCOPE_ONLY_SERVICE'),
    new Option('--for <span>', 'duration of the silence, such as 90m, 4h or 2d').conflicts(['list', 'clear']),
    new Option('--list', 'list the active silences').conflicts('clear'),
    new Option('--clear', 'remove all silences, or only those of the given rule and service'),
    ...createConnectionOptions(),
  ).action(withExitCode(runSilenceCommand));
}

function runSilenceCommand(ruleId: string | undefined, flags: SilenceFlags): Promise<void> {
  const now = Date.now();
  const { service } = flags;
  if (ruleId !== undefined) assertRuleExists(ruleId);
  if (!flags.list && !flags.clear && (ruleId === undefined || flags.for === undefined)) {
    throw new UserError(
      'Pass a rule and --for, as in "silence runaway-conversation --for 4h", or pass --list or --clear.',
    );
  }
  const durationMs = flags.for === undefined ? 0 : parseDurationMs(flags.for, now);

  return withExistingStore(flags, async (store) => {
    if (flags.clear) {
      const clearedCount = await clearSilences(store, { rule: ruleId, service }, now);
      console.log(`Removed ${formatQuantity(clearedCount, 'silence')}.`);
    } else if (flags.list) {
      const silences = await listActiveSilences(store, now);
      console.log(silences.map(renderSilence).join('\n') || 'No rule is silenced.');
    } else {
      const silence = { rule: ruleId!, service, until: new Date(now + durationMs).toISOString() };
      await addSilence(store, silence, now);
      console.log(renderSilence(silence));
    }
  });
}

function assertRuleExists(ruleId: string): void {
  const ruleIds: string[] = ALERT_RULES.map((rule) => rule.id);
  if (!ruleIds.includes(ruleId)) {
    throw new UserError(`There is no rule "${ruleId}". The rules are: ${ruleIds.join(', ')}.`);
  }
}

/** Parses the value of --for. */
function parseDurationMs(text: string, now: number): number {
  // `parseTime` reads a duration such as `4h` as the time that long before `now`.
  const durationMs = /^\d+[mhdw]$/.test(text) ? now - parseTime(text, 'from', now) : 0;
  if (durationMs <= 0 || durationMs > MAX_SILENCE_DAYS * DAY_MS) {
    throw new UserError(
      `--for takes a duration of up to ${MAX_SILENCE_DAYS} days, such as 90m, 4h or 2d, but got "${text}".`,
    );
  }
  return durationMs;
}
