// Package imaging makes a sandbox's images small enough for a model.
package imaging

import (
	"bytes"
	"errors"
	"image"
	"image/color"
	_ "image/gif" // a decoder
	"image/jpeg"
	"image/png"
	"sync"

	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp" // a decoder
)

const (
	mostBytes   = 500 << 10 // under 700 KB in base64
	longestSide = 2000
	mostPixels  = 40 << 20
)

// decoding lets one image be in memory at a time.
var decoding sync.Mutex

// Fit returns the image as it is if it is within bounds, and otherwise scaled down. It is decoded either way,
// since one broken image makes a model's service refuse the whole conversation.
func Fit(data []byte) (fitted []byte, mime string, err error) {
	size, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || size.Width < 1 || size.Height < 1 {
		return nil, "", errors.New("it is not a PNG, JPEG, GIF or WebP image")
	}
	if int64(size.Width)*int64(size.Height) > mostPixels {
		return nil, "", errors.New("it has over 40 million pixels; scale it down first")
	}
	decoding.Lock()
	defer decoding.Unlock()
	source, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return nil, "", errors.New("it is damaged")
	}
	longest := max(size.Width, size.Height)
	if len(data) <= mostBytes && longest <= longestSide {
		return data, "image/" + format, nil
	}
	for side := min(longest, longestSide); ; side = side * 2 / 3 {
		scaled := image.NewRGBA(image.Rect(0, 0, max(1, size.Width*side/longest), max(1, size.Height*side/longest)))
		draw.Draw(scaled, scaled.Rect, image.NewUniform(color.White), image.Point{}, draw.Src)
		draw.BiLinear.Scale(scaled, scaled.Rect, source, source.Bounds(), draw.Over, nil)
		var encoded bytes.Buffer
		if format != "jpeg" && png.Encode(&encoded, scaled) == nil && encoded.Len() <= mostBytes {
			return encoded.Bytes(), "image/png", nil
		}
		encoded.Reset()
		if err := jpeg.Encode(&encoded, scaled, &jpeg.Options{Quality: 80}); err != nil || encoded.Len() <= mostBytes {
			return encoded.Bytes(), "image/jpeg", err
		}
	}
}
