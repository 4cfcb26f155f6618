package wire

// This file reads the JSON that surrounds the objects of a response, while it arrives.

// nextByte consumes white space, and returns the byte after it without consuming that.
func (b *buffer) nextByte() (byte, error) {
	for {
		rest := skipSpace(b.window())
		b.start = b.end - len(rest)
		if len(rest) > 0 {
			return rest[0], nil
		}
		if err := b.more(); err != nil {
			return 0, err
		}
	}
}

// takeValue consumes the next JSON value. It returns io.EOF if none has begun.
func (b *buffer) takeValue() ([]byte, error) {
	if _, err := b.nextByte(); err != nil {
		return nil, err
	}
	var e extent
	for {
		n, err := e.find(b.window())
		switch {
		case err != nil:
			return nil, corrupt("%w", err)
		case max(n, e.at) > MaxFrame:
			return nil, errTooLarge
		case n > 0:
			return b.take(n)
		}
		if err := b.more(); err != nil {
			return nil, unexpected(err)
		}
	}
}

// takeKey consumes a key and its colon. It returns the key if that is one of known, and else "".
func (b *buffer) takeKey(known ...string) (key string, err error) {
	quoted, err := b.takeValue()
	if err != nil {
		return "", err
	}
	if quoted[0] != '"' {
		return "", corrupt("%w", errBadJSON)
	}
	name := unquote(quoted)
	for _, candidate := range known {
		if string(name) == candidate {
			key = candidate
		}
	}
	return key, b.expect(':')
}

// each consumes an object or an array, and calls read to consume each of its elements.
func (b *buffer) each(opener, closer byte, read func() error) error {
	err := b.expect(opener)
	for first := true; err == nil; first = false {
		var next byte
		next, err = b.nextByte()
		if next == closer {
			b.discard(1)
			return nil
		}
		if err == nil && !first {
			err = b.expect(',')
		}
		if err == nil {
			err = read()
		}
	}
	return err
}

func (b *buffer) expect(c byte) error {
	next, err := b.nextByte()
	if err != nil {
		return err
	}
	if next != c {
		return corrupt("%w", errBadJSON)
	}
	b.discard(1)
	return nil
}
