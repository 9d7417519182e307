import {
  createFileProgress,
  FILE_PROGRESS_FORMAT,
  findValidCheckpoint,
  fromStored,
  hashText,
  isFileUnchanged,
  toStored,
  type FileProgress,
  type StoredFormat,
  type Tags,
  type TranscriptCheckpoint,
} from '../../instrumentation/internal';
import type { SourceFile } from './files';
import { StateFile } from './state-file';

export interface ImportStateEntry extends FileProgress {
  /** A hash of the `HashedOptions` with which the file was imported. */
  optionsHash: string;
}

/** The import options that change the calls that a file produces. */
export interface HashedOptions {
  advisor?: string;
  tags?: Tags;
}

const ENTRY_FORMAT: StoredFormat<ImportStateEntry> = { ...FILE_PROGRESS_FORMAT, optionsHash: 'options' };

/** The stored hash covers these keys, in this order. */
const OPTIONS_FORMAT: StoredFormat<HashedOptions> = { advisor: 'advisor', tags: 'tags' };

/** Tracks which files have been imported into one store, and up to which offset, so that imports are incremental. */
export class ImportState {
  /** Whether the state had no entries when it was opened. */
  readonly isNew: boolean;

  private constructor(
    private readonly stateFile: StateFile,
    private readonly optionsHash: string,
  ) {
    this.isNew = stateFile.entryCount === 0;
  }

  /**
   * @param statePath The state file. If undefined, the state is kept only in memory.
   * @param options A file that was imported with different options is imported again, unless `options` is empty.
   */
  static async open(statePath: string | undefined, options: HashedOptions): Promise<ImportState> {
    return new ImportState(await StateFile.open(statePath), hashOptions(options));
  }

  isUnchanged(file: SourceFile): boolean {
    return isFileUnchanged(file, this.findEntry(file));
  }

  /** Returns where to resume reading `file`, or undefined if it must be read from the start. */
  getCheckpoint(file: SourceFile): TranscriptCheckpoint | undefined {
    return findValidCheckpoint(file, this.findEntry(file));
  }

  createEntry(file: SourceFile, checkpoint: TranscriptCheckpoint | undefined): ImportStateEntry {
    return { ...createFileProgress(file, checkpoint), optionsHash: this.optionsHash };
  }

  /** Call this only after the calls of these files are durably stored, because later imports skip the files. */
  async saveEntries(newEntries: Map<string, ImportStateEntry>): Promise<void> {
    for (const [filePath, entry] of newEntries) this.stateFile.setEntry(filePath, toStored(entry, ENTRY_FORMAT));
    if (newEntries.size > 0) await this.stateFile.save();
  }

  /** Returns the entry of `file` if it was imported with the current options, or if no options are set now. */
  private findEntry(file: SourceFile): ImportStateEntry | undefined {
    const storedEntry = this.stateFile.getEntry(file.path);
    const entry = storedEntry && fromStored(storedEntry, ENTRY_FORMAT);
    const isApplicable = entry?.optionsHash === this.optionsHash || this.optionsHash === hashOptions({});
    return isApplicable ? entry : undefined;
  }
}

function hashOptions(options: HashedOptions): string {
  return hashText(JSON.stringify(toStored(options, OPTIONS_FORMAT)));
}
