import type { Command } from 'commander';
import { renameServiceInAlertState } from '../../analysis/alerts/rename-service';
import { buildReport } from '../../analysis/report/report';
import { renameService } from '../../collector/store/mutations/mutations';
import { UserError } from '../../common/errors';
import { formatQuantity, sanitizeTerminalText } from '../../common/format';
import { LIMITS } from '../../common/limits';
import { getStoreName, withExistingStore } from '../backend/store';
import type { StoreFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { createConnectionOptions } from '../shared-options';

export function defineCommand(command: Command): void {
  addOptions(
    command.description('rename a service, or merge it into another').argument('<old>').argument('<new>'),
    ...createConnectionOptions(),
  ).action(withExitCode(runRenameCommand));
}

function runRenameCommand(oldName: string, newName: string, flags: StoreFlags): Promise<void> {
  if (newName === '' || newName === oldName || newName.length > LIMITS.attributeLength) {
    throw new UserError(
      `The new name must differ from the old name, and have 1 to ${LIMITS.attributeLength} characters.`,
    );
  }
  return withExistingStore(flags, async (store) => {
    await store.refreshRollups();
    const [sourceReport, targetReport] = await Promise.all([
      buildReport(store, { service: oldName }),
      buildReport(store, { service: newName }),
    ]);
    if (sourceReport.groups.length === 0) {
      throw new UserError(`There is no service called ${oldName} in ${getStoreName(flags)}.`);
    }
    await renameService(store, oldName, newName);
    await renameServiceInAlertState(store, oldName, newName);

    const movedCalls = formatQuantity(sourceReport.calls, 'call');
    const mergeNote = targetReport.calls > 0 ? `, which had ${formatQuantity(targetReport.calls, 'call')} already` : '';
    console.log(sanitizeTerminalText(`Moved ${movedCalls} from ${oldName} to ${newName}${mergeNote}.`));
  });
}
