def heavy(x)
  6000.times { |i| x = (x * 31 + i) % 1_000_003 }
  x
end

def medium(x)
  3000.times { |i| x = (x * 31 + i) % 1_000_003 }
  x
end

def light(x)
  1000.times { |i| x = (x * 31 + i) % 1_000_003 }
  x
end

def hot_loop
  loop { light(medium(heavy(1))) }
end

puts "ready"
$stdout.flush
hot_loop
