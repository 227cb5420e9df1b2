// The parts of the Perfetto UI's globals that the tests use.
interface Window {
  app: {
    isLoadingTrace: boolean;
    commands: { runCommand(id: string): void };
    trace?: {
      engine: {
        numRequestsPending: number;
        query(sql: string): Promise<{ firstRow(columns: { id: number }): { id: number } }>;
      };
      selection: { selectSqlEvent(table: string, id: number): void; selection: { eventId?: number } };
      workspace: { pinnedTracks: { name: string }[] };
      timeline: { updateVisibleTime(span: { start: bigint; end: bigint }): void; visibleWindow: { duration: number } };
      traceInfo: { start: bigint; end: bigint };
    };
  };
  raf: { hasPendingRedraws: boolean; scheduleFullRedraw(): void };
}
