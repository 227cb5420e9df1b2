import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executor;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import java.util.regex.Pattern;
import java.util.zip.Deflater;
import org.lwjgl.opengl.Display;
import org.lwjgl.opengl.DisplayMode;
import org.lwjgl.opengl.GL11;

/** A game that plants the hitches named in STUTTERS; see plant.sh. */
final class Game {
  private final String[] plan = System.getenv("STUTTERS").split(",");
  private final long hitchNs = Long.parseLong(plan[1]) * 1_000_000;
  private final List<int[]> world = new ArrayList<>();
  private final ReentrantLock chunks = new ReentrantLock();
  private final byte[] level = new byte[2_000_000];
  private double state;

  public static void main(String[] arguments) throws Exception {
    new Game().play();
  }

  private void play() throws Exception {
    for (int entity = 0; entity < 1_500_000; entity++) {
      world.add(new int[2]);
    }
    new Random(1).nextBytes(level);
    // So that both have been compiled, and have names.
    for (int round = 0; round < 20_000; round++) {
      findPaths(0);
      buildChunk(0);
    }
    Display.setDisplayMode(new DisplayMode(320, 240));
    Display.create();
    for (long slot = 0; ; Display.sync(60)) {
      long now = System.currentTimeMillis() / Long.parseLong(plan[0]);
      if (now != slot) {
        plant(plan[2 + (int) (now % (plan.length - 2))]);
      }
      slot = now;
      GL11.glClear(GL11.GL_COLOR_BUFFER_BIT);
      Display.update();
    }
  }

  private void plant(String kind) throws IOException, InterruptedException {
    switch (kind) {
      case "collection" -> System.gc();
      case "loop" -> findPaths(hitchNs);
      case "lock" -> awaitChunk();
      case "save" -> save();
      case "monitor" -> awaitProfile();
      case "socket" -> askServer();
      case "process" -> new ProcessBuilder("sha1sum", "/usr/bin/godot3-runner").start().waitFor();
      case "regex" -> filterChat();
      case "exceptions" -> parseSaves();
      case "futures" -> awaitMesh();
      case "journal" -> writeJournal();
      case "queue" -> sendReplay();
      default -> { }
    }
  }

  private void findPaths(long ns) {
    long end = System.nanoTime() + ns;
    do {
      for (int step = 0; step < 500; step++) {
        state = Math.sqrt(state + step);
      }
    } while (System.nanoTime() < end);
  }

  private void buildChunk(long ns) {
    long end = System.nanoTime() + ns;
    do {
      for (int step = 0; step < 500; step++) {
        state = 1 / (state + step + 1);
      }
    } while (System.nanoTime() < end);
  }

  private void awaitChunk() throws InterruptedException {
    CountDownLatch held = new CountDownLatch(1);
    Runnable builder =
        () -> {
          chunks.lock();
          held.countDown();
          buildChunk(hitchNs);
          chunks.unlock();
        };
    new Thread(builder, "builder").start();
    held.await();
    chunks.lock();
    chunks.unlock();
  }

  private synchronized void fetchProfile(CountDownLatch held) {
    held.countDown();
    LockSupport.parkNanos(hitchNs);
  }

  private void awaitProfile() throws InterruptedException {
    CountDownLatch held = new CountDownLatch(1);
    new Thread(() -> fetchProfile(held), "profiles").start();
    held.await();
    synchronized (this) {
      state = 0;
    }
  }

  private void askServer() throws IOException {
    try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        Socket client = new Socket(server.getInetAddress(), server.getLocalPort())) {
      Runnable answer =
          () -> {
            try (Socket asked = server.accept()) {
              buildChunk(hitchNs);
              asked.getOutputStream().write(0);
            } catch (IOException error) {
              throw new UncheckedIOException(error);
            }
          };
      new Thread(answer, "server").start();
      state = client.getInputStream().read();
    }
  }

  private void filterChat() {
    for (long end = System.nanoTime() + hitchNs; System.nanoTime() < end; ) {
      state += Pattern.matches("(.*a){6}b", "a".repeat(20)) ? 1 : 0;
    }
  }

  private void parseSaves() {
    for (long end = System.nanoTime() + hitchNs; System.nanoTime() < end; ) {
      try {
        state += Integer.parseInt("damaged");
      } catch (NumberFormatException error) {
        state += error.getStackTrace().length;
      }
    }
  }

  private void awaitMesh() {
    Executor loader = task -> new Thread(task, "loader").start();
    CompletableFuture.runAsync(() -> buildChunk(hitchNs), loader)
        .thenRunAsync(() -> findPaths(0), loader)
        .join();
  }

  private void writeJournal() throws IOException {
    try (RandomAccessFile journal = new RandomAccessFile("journal", "rws")) {
      for (long end = System.nanoTime() + hitchNs; System.nanoTime() < end; ) {
        journal.write(level, 0, 4096);
      }
    }
  }

  private void sendReplay() throws InterruptedException {
    BlockingQueue<byte[]> replays = new ArrayBlockingQueue<>(1, false, List.of(level));
    Runnable uploader =
        () -> {
          buildChunk(hitchNs);
          replays.poll();
        };
    new Thread(uploader, "uploader").start();
    replays.put(level);
  }

  private void save() {
    Deflater deflater = new Deflater();
    deflater.setInput(level);
    deflater.finish();
    byte[] packed = new byte[1 << 16];
    while (!deflater.finished()) {
      deflater.deflate(packed);
    }
    deflater.end();
  }
}
