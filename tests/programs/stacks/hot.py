import threading


def heavy(x):
    for i in range(6000):
        x = (x * 31 + i) % 1000003
    return x


def medium(x):
    for i in range(3000):
        x = (x * 31 + i) % 1000003
    return x


def light(x):
    for i in range(1000):
        x = (x * 31 + i) % 1000003
    return x


def hot_loop():
    while True:
        light(medium(heavy(1)))


def bystander():
    threading.Event().wait()


threading.Thread(target=bystander, daemon=True).start()
print("ready", flush=True)
hot_loop()
