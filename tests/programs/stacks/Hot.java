public class Hot {
    static volatile long sink;

    static long heavy(long x) {
        for (int i = 0; i < 6000; i++) x = (x ^ (x >> 7)) * 31 + i;
        return x;
    }

    static long medium(long x) {
        for (int i = 0; i < 3000; i++) x = (x ^ (x >> 7)) * 31 + i;
        return x;
    }

    static long light(long x) {
        for (int i = 0; i < 1000; i++) x = (x ^ (x >> 7)) * 31 + i;
        return x;
    }

    static void hotLoop(int rounds) {
        for (int i = 0; i < rounds; i++) sink = light(medium(heavy(sink)));
    }

    public static void main(String[] args) {
        for (int i = 0; i < 8000; i++) hotLoop(4);
        System.out.println("ready");
        while (true) hotLoop(20);
    }
}
