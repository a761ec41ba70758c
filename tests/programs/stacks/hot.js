function heavy(x) {
  for (let i = 0; i < 60000; i++) x = (Math.imul(x ^ (x >> 7), 31) + i) | 0;
  return x;
}

function medium(x) {
  for (let i = 0; i < 30000; i++) x = (Math.imul(x ^ (x >> 7), 31) + i) | 0;
  return x;
}

function light(x) {
  for (let i = 0; i < 10000; i++) x = (Math.imul(x ^ (x >> 7), 31) + i) | 0;
  return x;
}

function hotLoop(rounds) {
  let x = 1;
  for (let i = 0; i < rounds; i++) x = light(medium(heavy(x)));
  return x;
}

for (let i = 0; i < 500; i++) hotLoop(2);
console.log("ready");
for (;;) hotLoop(1000);
