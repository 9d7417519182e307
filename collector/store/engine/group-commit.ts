/** This many pending items end the linger. It is well below the limit at which the receiver rejects requests. */
const MAX_LINGERING_ITEMS = 128;

interface PendingGroup<Item> {
  items: Item[];
  committed: Promise<void>;
}

/**
 * Runs one commit at a time. Items that are submitted while a commit runs are grouped into the next commit, so every
 * caller waits for a commit that started after its `submit` call.
 */
export class GroupCommit<Item> {
  private pendingGroup?: PendingGroup<Item>;
  /** Resolves when the last scheduled commit and its linger have ended. Never rejects. */
  private queueTail: Promise<unknown> = Promise.resolve();
  private stopLingering?: () => void;
  private isClosing = false;

  /**
   * @param getLingerMs Returns how long to wait for more items after a commit of several `items`. Each commit has a
   * fixed cost, so larger groups are cheaper. There is no linger after a commit of a single item.
   */
  constructor(
    private readonly commitItems: (items: Item[]) => Promise<void>,
    private readonly getLingerMs = (_items: Item[]): number => 0,
  ) {}

  /** Resolves when the group that contains `item` is committed, and rejects if that commit fails. */
  submit(item: Item): Promise<void> {
    this.pendingGroup ??= this.scheduleGroup();
    const { items, committed } = this.pendingGroup;
    items.push(item);
    if (items.length >= MAX_LINGERING_ITEMS) this.stopLingering?.();
    return committed;
  }

  /** Commits the pending items without lingering. */
  async close(): Promise<void> {
    this.isClosing = true;
    this.stopLingering?.();
    await this.queueTail;
  }

  private scheduleGroup(): PendingGroup<Item> {
    const items: Item[] = [];
    const committed = this.queueTail.then(() => {
      this.pendingGroup = undefined;
      return this.commitItems(items);
    });
    this.queueTail = committed
      .catch(() => {})
      .then(() => (items.length > 1 ? this.waitForMoreItems(this.getLingerMs(items)) : undefined));
    return { items, committed };
  }

  private async waitForMoreItems(lingerMs: number): Promise<void> {
    const pendingCount = this.pendingGroup?.items.length ?? 0;
    if (this.isClosing || pendingCount >= MAX_LINGERING_ITEMS) return;
    await new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, lingerMs);
      this.stopLingering = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}
