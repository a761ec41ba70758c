# usage: spool.rb store|scan DIRECTORY. The work is in a second thread.
mode, directory = ARGV

def store(directory)
  path = File.join(directory, "upload")
  # Past the first instructions, a method's lines are indexed in another way.
  sizes = [path.size + 1, path.size + 2, path.size + 3, path.size + 4, path.size + 5, path.size + 6]
  while sizes
    File.new(path, "w").close; File.unlink(path) # waits
  end
end

def scan(directory)
  while true
    Dir.children(directory) # holds
  end
end

worker = Thread.new { send(mode, directory) }
puts "ready"
$stdout.flush
worker.join
