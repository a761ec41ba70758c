import java.io.File;
import java.io.IOException;

/** usage: Spool store|scan DIRECTORY. */
public class Spool {
    static void store(File directory) throws IOException {
        File upload = new File(directory, "upload");
        upload.createNewFile();
        upload.delete();
    }

    static void scan(File directory) {
        directory.list();
    }

    public static void main(String[] args) throws IOException {
        for (long round = 0; ; round++) {
            if (args[0].equals("store")) store(new File(args[1]));
            else scan(new File(args[1]));
            if (round == 5) System.out.println("ready");
        }
    }
}
