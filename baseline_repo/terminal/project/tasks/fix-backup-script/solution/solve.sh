#!/bin/sh
cat > backup.sh <<'EOF'
#!/bin/sh
mkdir -p "$2"
for file in "$1"/*.txt; do
  [ ! -f "$file" ] || cp "$file" "$2"
done
EOF
