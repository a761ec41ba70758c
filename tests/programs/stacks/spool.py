"""usage: spool.py advise|store|scan DIRECTORY [DEPTH]. The work is in a second thread, that deep."""
import os
import sys
import threading

mode, directory = sys.argv[1:3]


def often(file):
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_NORMAL)


def seldom(file):
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_NORMAL)


def advise():
    file = os.open(__file__, os.O_RDONLY)
    while True:
        for call in (often, often, seldom, often):
            call(file)


def store():
    path = os.path.join(directory, "upload")
    while True:
        os.close(os.open(path, os.O_CREAT)); os.unlink(path)  # waits


def scan():
    while True:
        os.listdir(directory)  # holds


def descend(depth):
    return descend(depth - 1) if depth else globals()[mode]()


threading.Thread(target=descend, args=(int((sys.argv + ["0"])[3]),)).start()
print("ready", flush=True)
